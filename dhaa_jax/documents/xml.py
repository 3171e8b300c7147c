"""Parsing XML that may come from anybody."""

from typing import Any

from lxml import etree

from dhaa_jax.documents.job import Job


def parse(data: bytes, job: Job, encoding: str | None = None) -> Any:
    """The root. Nothing outside the data is read, and entity declarations are refused."""
    try:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, encoding=encoding)
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise job.error(f"bad XML: {error.msg.partition(', line')[0]}", error.lineno) from None
    except LookupError:
        raise job.error(f"there is no encoding {encoding}") from None
    declared = root.getroottree().docinfo.internalDTD
    if declared is not None and declared.entities():
        raise job.error("XML entity declarations are not accepted")
    return root


def name_of(element: Any) -> str:
    """Without its namespace; of a comment, nothing."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def sibling_tag(element: Any, name: str) -> str:
    """That name, in the element's namespace."""
    return str(element.tag[: element.tag.find("}") + 1] + name)


def serialised(root: Any) -> bytes:
    """The whole document, in UTF-8."""
    tree = root.getroottree()
    alone = tree.docinfo.standalone or None
    return bytes(etree.tostring(tree, encoding="UTF-8", xml_declaration=True, standalone=alone))
