"""Which presentation contexts the receiver accepts."""

from collections.abc import Sequence

from pydicom.uid import UID
from pynetdicom.service_class import StorageServiceClass, VerificationServiceClass
from pynetdicom.sop_class import uid_to_service_class

from pipeline.scan.syntaxes import DECODABLE, LOSSY_PLUGINS
from scp_node.instance import CT_CLASSES


def is_served(sop_class: UID) -> bool:
    """Every kind of object, a vendor's own too, so that a whole study can be routed here."""
    return sop_class.is_private or uid_to_service_class(sop_class) in (StorageServiceClass, VerificationServiceClass)


def choose_syntax(sop_class: UID, proposed: Sequence[UID]) -> UID | None:
    """CT images only as we can decode them.

    The sender's order is kept, since it may be unable to convert, except that lossy syntaxes go last.
    """
    usable = [each for each in proposed if (each in DECODABLE if sop_class in CT_CLASSES else each.is_transfer_syntax)]
    return min(usable, key=lambda syntax: syntax in LOSSY_PLUGINS, default=None)
