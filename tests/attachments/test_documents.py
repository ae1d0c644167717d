"""The text of attached documents, and why some have none."""

from io import BytesIO

import pytest
from PIL import Image

from thunderloom.attachments.documents import document_text
from thunderloom.domain.problem import ThunderloomError

PDF = b"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 200 100]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj
4 0 obj <</Length 38>> stream
BT /F 12 Tf 20 50 Td (Hello PDF) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
"""
_KEYS = b"/Filter/Standard/V 1/R 2/P -4/O(%s)/U(%s)" % (b"o" * 32, b"u" * 32)
LOCKED = PDF.replace(b"/Root 1 0 R", b"/Root 1 0 R/ID[(a)(a)]/Encrypt<<%s>>" % _KEYS)


def scan():
    Image.new("1", (8, 8)).save(file := BytesIO(), "PDF")
    return file.getvalue()


def test_a_pdf_and_a_text_file_give_their_text():
    assert document_text("a.pdf", PDF) == "Hello PDF"
    assert document_text("a.py", "\ufeffx = 'Ä'".encode()) == "x = 'Ä'"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.pdf", scan(), "probably a scan"),
        ("a.pdf", LOCKED, "locked with a password"),
        ("a.pdf", PDF[:60], "damaged PDF"),
        ("a.txt", "Äpfel".encode("utf-16"), "neither a PDF nor UTF-8"),
    ],
    ids=range(4),
)
def test_a_document_with_no_text_names_the_cause(name, data, cause):
    with pytest.raises(ThunderloomError, match=cause):
        document_text(name, data)
