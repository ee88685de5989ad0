"""sacreBLEU's test sets, and what to say of a name that is nothing we know."""

import difflib
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, closeness
from rlmt.data.columns import languages_named
from rlmt.data.formats import aligned


def files_of(name: str, languages: LanguagePair) -> list[Path]:
    """Returns a test set's source and reference files, which sacreBLEU downloads once, or none if it is unknown."""
    from sacrebleu.dataset import DATASETS

    if (dataset := DATASETS.get(name)) is None:
        return []
    wanted = (languages.source, languages.target)
    for direction in (wanted, wanted[::-1]):
        for pair in dataset.langpairs:
            if all(map(closeness, direction, pair.split("-", 1))):
                try:
                    files = [dataset.get_source_file(pair), *dataset.get_reference_files(pair)]
                # It exits on a bad checksum or certificate.
                except (OSError, SystemExit) as error:
                    raise UserError(
                        f"sacreBLEU could not fetch {name} ({error}); check the network, or give the files' stem"
                    ) from None
                return [Path(file) for file in (files if direction == wanted else files[1::-1])]
    raise UserError(f"{name}: no {languages} pairs; languages found: {', '.join(dataset.langpairs)}")


def not_found(spec: str, path: Path, languages: LanguagePair) -> UserError:
    from sacrebleu.dataset import DATASETS

    if found := languages_named(list(aligned.neighbours(path).values()), languages):
        return UserError(f"{spec}: no {languages} pairs; languages found in files of that stem: {', '.join(found)}")
    if path.is_dir():
        return UserError(f"{spec} is a folder with no PO, MO, XLIFF or TMX file; give a file, a glob or a stem")
    if path.exists():
        return UserError(f"{spec} is a pipe or device; save it as a file whose ending tells its format")
    neighbours = {str(Path(spec).with_name(name)) for file in path.parent.glob("*") for name in (file.name, file.stem)}
    nearest = difflib.get_close_matches(spec, [*neighbours - {spec}, *DATASETS], n=1, cutoff=0.8)
    return UserError(
        f"{spec}: no such file, no {spec}.{languages.source} and {spec}.{languages.target}, and no such sacreBLEU "
        f"test set; {f'did you mean {nearest[0]}?' if nearest else 'a Hugging Face data set is written hf:NAME'}"
    )
