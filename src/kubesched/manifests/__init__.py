"""Files to objects, with what the API server would do to them."""

from kubesched.manifests.admission import Admission, Refusal, Refused
from kubesched.manifests.documents import read_documents, to_yaml
from kubesched.manifests.loaded import Manifests
from kubesched.manifests.loader import load, with_kinds
from kubesched.manifests.parser import Parser, Unexpanded

__all__ = [
    "Admission",
    "Manifests",
    "Parser",
    "Refusal",
    "Refused",
    "Unexpanded",
    "load",
    "read_documents",
    "to_yaml",
    "with_kinds",
]
