"""The text of an attached document: a PDF, or any UTF-8 text."""

from contextlib import closing
from threading import Lock

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import MB, format_bytes

MAX_DOCUMENT_BYTES = 64 * MB
MAX_PAGES = 2000
MAX_CHARACTERS = 4_000_000

_PDFIUM = Lock()  # it is not thread-safe


def document_text(name: str, data: bytes) -> str:
    if len(data) > MAX_DOCUMENT_BYTES:
        raise _refusal(f"{name} is larger than {format_bytes(MAX_DOCUMENT_BYTES)}.", "Split it.")
    is_pdf = name.lower().endswith(".pdf") or data.startswith(b"%PDF-")
    text = _pdf_text(name, data) if is_pdf else _plain_text(name, data)
    if len(text) > MAX_CHARACTERS:
        raise _refusal(f"{name} has more than {MAX_CHARACTERS:,} characters.", "Split it.")
    return text


def as_prompt_text(title: str, text: str) -> str:
    return f"<document title={title!r}>\n{text}\n</document>"


def _plain_text(name: str, data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise _refusal(f"{name} is neither a PDF nor UTF-8 text.", "Save it as one of those.")
    return text


def _pdf_text(name: str, data: bytes) -> str:
    import pypdfium2  # seldom needed, and slow to import

    pages, characters = [], 0
    try:
        with _PDFIUM, closing(pypdfium2.PdfDocument(data)) as document:
            if len(document) > MAX_PAGES:
                raise _refusal(f"{name} has more than {MAX_PAGES:,} pages.", "Split it.")
            for page in document:
                with closing(page):
                    pages.append(page.get_textpage().get_text_bounded().replace("\r\n", "\n"))
                if (characters := characters + len(pages[-1])) > MAX_CHARACTERS:
                    break
    except pypdfium2.PdfiumError as error:
        if error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD:
            fix = "Open it in Preview, and export a copy without one."
            raise _refusal(f"{name} is locked with a password.", fix) from error
        raise _refusal(f"{name} is a damaged PDF.", "Export or download it again.") from error
    if not any(map(str.strip, pages)):
        fix = "Export it from Preview with Embed Text, or attach its pages as pictures."
        raise _refusal(f"{name} has no text, and is probably a scan.", fix)
    return "\n\n".join(pages)


def _refusal(cause: str, fix: str) -> ThunderloomError:
    return ThunderloomError.of("input", cause, fix)
