"""`python -m tests.promises FOLDER` writes FOLDER/keys.json with the installed kubesched."""

import json
import sys
from pathlib import Path

from tests.promises.release import Release, key_paths

release = Release(Path(sys.argv[1]))
keys = {name: sorted(key_paths(release.answer(name))) for name in release.promises["answers"]}
(release.folder / "keys.json").write_text(json.dumps(keys, indent=1) + "\n")
