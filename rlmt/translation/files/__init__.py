"""Files that are translated into their own format: one module for each, and the table that chooses it."""

import pkgutil
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.translation.files.base import SourceFile

# Named, so that each format's library is imported only for its own files.
_FORMATS = {
    suffix: f"rlmt.translation.files.{name}"
    for name, suffixes in {
        "po:Catalogue": ".po .pot",
        "xliff:Xliff": ".xlf .xliff .sdlxliff .mqxliff .mxliff",
        "pages:Html": ".html .htm .xhtml",
        "pages:Markdown": ".md .markdown",
        "subtitles:Subtitles": ".srt .vtt",
    }.items()
    for suffix in suffixes.split()
}
_REFUSED = (
    ".doc .docx .odt .rtf .pdf .epub .idml .ppt .pptx .odp .xls .xlsx .ods .csv .tsv .parquet .zip .gz .mo .tmx .tbx "
    ".json .jsonl .arb .yaml .yml .toml .ini .xml .resx .svg .ts .plist .properties .strings .xcstrings .ftl "
    ".tex .rst .adoc .mdx .ass .ssa .ipynb"
)


def open_file(path: Path, languages: LanguagePair) -> SourceFile | None:
    """Reads a file in the format that its ending names. Plain text has none."""
    suffix = path.suffix.lower()
    if suffix in _REFUSED.split():
        raise UserError(
            f"{path}: rlmt does not translate {suffix} files, whose structure it would break; "
            "convert it to XLIFF or PO, or save its text as .txt"
        )
    return pkgutil.resolve_name(_FORMATS[suffix])(path, languages) if suffix in _FORMATS else None
