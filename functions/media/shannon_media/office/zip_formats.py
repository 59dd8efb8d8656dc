"""Selects the reader for a ZIP-based format: OOXML or OpenDocument."""

from shannon_gateway.attachments.limits import make_unsupported_error
from shannon_media.extracted_content import ExtractedContent
from shannon_media.office import calamine_reader, excel, markdown, powerpoint, word
from shannon_media.office.package import Package, Part

_READERS = {
    "document": word.read_document,
    "presentation": powerpoint.read_presentation,
    "workbook": excel.read_workbook,
}
_OPEN_DOCUMENT = b"application/vnd.oasis.opendocument."
_UNSUPPORTED_BY_PART = {
    "index/document.iwa": "a Pages, Numbers or Keynote document",
    "visio/document.xml": "a Visio drawing",
    "fixeddocumentsequence.fdseq": "an XPS document",
    "fixeddocseq.fdseq": "an XPS document",
    "meta-inf/container.xml": "an EPUB book",
    "meta-inf/manifest.xml": "an OpenDocument drawing, formula or database",
}


def read_zip_document(data: bytes, content: ExtractedContent) -> None:
    package = Package(data)
    main = next(package.root.iter_related_parts("officeDocument"), None)
    if main and main.path.endswith(".xml") and main.root_tag in _READERS:
        _READERS[main.root_tag](main, content)
    elif main and main.path.endswith(".bin"):
        calamine_reader.read_workbook(data, ".xlsb", content)
    else:
        _read_open_document(package, data, content)


def _read_open_document(package: Package, data: bytes, content: ExtractedContent) -> None:
    media_type = Part(package, "mimetype").read_bytes() if "mimetype" in package.entries else b""
    match media_type.strip().removeprefix(_OPEN_DOCUMENT).removesuffix(b"-template"):
        case b"spreadsheet":
            calamine_reader.read_workbook(data, ".ods", content)
        case b"text":
            markdown.read_as_markdown(data, "odt", content)
        case b"presentation":
            markdown.read_as_markdown(data, "odp", content)
        case _:
            names = (name for path, name in _UNSUPPORTED_BY_PART.items() if path in package.entries)
            raise make_unsupported_error(next(names, "a zip archive"))
