"""Files to objects, with what the API server would do to them."""

from kubesched.manifests.admission import Admission, Refusal, Refused
from kubesched.manifests.documents import read_documents, to_yaml
from kubesched.manifests.expansion import Expansion, expand
from kubesched.manifests.loader import Manifests, load
from kubesched.manifests.parser import Parser, Unexpanded

__all__ = [
    "Admission",
    "Expansion",
    "Manifests",
    "Parser",
    "Refusal",
    "Refused",
    "Unexpanded",
    "expand",
    "load",
    "read_documents",
    "to_yaml",
]
