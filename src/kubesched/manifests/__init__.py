"""Files to objects, with what the API server would do to them."""

from kubesched.manifests.admission import Refusal, Refused
from kubesched.manifests.documents import read_documents, to_yaml
from kubesched.manifests.loader import Manifests, load, with_kinds

__all__ = ["Manifests", "Refusal", "Refused", "load", "read_documents", "to_yaml", "with_kinds"]
