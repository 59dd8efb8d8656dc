"""Generates the samples in this directory, whose formats no test dependency can write.

Run it here, with LibreOffice's `soffice` on the PATH and pillow-heif installed.
"""

import datetime
import lzma
import subprocess
import tempfile
from pathlib import Path

import docx
import pillow_heif
import pptx
import xlsxwriter
from PIL import Image


def write_letter(directory):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Draft"
    document.add_heading("Terms", 1)
    document.add_paragraph("Pay in 60 days", "List Number")
    document.add_paragraph("合同 für Köln", "List Number")
    table = document.add_table(2, 3)
    for cell, text in zip([*table.rows[0].cells, *table.rows[1].cells], "ABC1 3", strict=True):
        cell.text = text.strip()
    document.add_picture(str(directory / "red.png"))
    document.save(directory / "letter.docx")


def write_slides(directory):
    deck = pptx.Presentation()
    for title in ("Plan", "Costs"):
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, f"{title} for Köln"
        slide.notes_slide.notes_text_frame.text = f"Explain the {title.lower()}"
    deck.save(directory / "slides.pptx")


def write_dose_slide(directory):
    deck = pptx.Presentation()
    line = deck.slides.add_slide(deck.slide_layouts[1]).placeholders[1].text_frame.paragraphs[0]
    for text, font in [("Dose 50", None), ("m", "Symbol"), ("g", None)]:
        run = line.add_run()
        run.text, run.font.name = text, font
    deck.save(directory / "dose.pptx")


def write_sales_workbook(directory):
    with xlsxwriter.Workbook(directory / "sales.xlsx") as book:
        sheet = book.add_worksheet("Sales")
        sheet.write_row("B2", ["Region", "Day", "Share"])
        sheet.merge_range("B3:B4", "Köln")
        sheet.write("C3", datetime.date(2024, 2, 1), book.add_format({"num_format": "dd/mm/yy"}))
        sheet.write("D3", 0.12345, book.add_format({"num_format": "0%"}))
        sheet.write_formula("D4", "=1/0", None, "#DIV/0!")
        book.add_worksheet("Empty")
        (hidden := book.add_worksheet("Rates")).write("A1", 7)
        hidden.hide()


def write_photo():
    """Write photo.heic with EXIF orientation 6. After rotation, its top half is red."""
    image = Image.new("RGB", (128, 64), "blue")
    image.paste("red", (0, 0, 64, 64))
    (exif := Image.Exif())[0x0112] = 6
    pillow_heif.register_heif_opener()
    image.save("photo.heic", exif=exif.tobytes())


def main(directory):
    Image.new("RGB", (40, 30), "red").save(directory / "red.png")
    for write_source in (write_letter, write_slides, write_dose_slide, write_sales_workbook):
        write_source(directory)
    extensions_by_source = {
        "letter.docx": "doc odt rtf",
        "slides.pptx": "ppt odp",
        "sales.xlsx": "xls ods",
    }
    extensions_by_source["dose.pptx"] = "ppt"
    for source, targets in extensions_by_source.items():
        for extension in targets.split():
            profile = f"-env:UserInstallation={directory.as_uri()}/profile"
            command = ["soffice", profile, "--headless", "--convert-to", extension, source]
            subprocess.run(command, cwd=directory, check=True)
            output_path = (directory / source).with_suffix(f".{extension}")
            Path(f"{output_path.name}.xz").write_bytes(lzma.compress(output_path.read_bytes()))
    write_photo()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
