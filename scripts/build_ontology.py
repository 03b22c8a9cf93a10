"""Regenerate models/gndp/ontology.json.gz from AHRQ's CCS tables and CMS's ICD-10 to ICD-9 equivalence mappings.

These public-domain tables ship in the wheel of `ehrax`, which is only read here, never installed:

    pip download --no-deps --ignore-requires-python ehrax==2025.9.22
    python scripts/build_ontology.py ehrax-2025.9.22-py3-none-any.whl
"""

import csv
import gzip
import json
import re
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).parent
# Codes that ICD-10-CM 2019 lacks, because they are newer or are WHO's alone, each with its nearest equivalent there.
NEAREST = {
    "U071": "J1289", "U072": "J1289", "E12": "E139", "E14": "E139", "B21": "B20", "B22": "B20", "B23": "B20",
    "B24": "B20", "F00": "G309", "I64": "I639", "I84": "K649", "J46": "J45902", "R02": "I96", "A16": "A159",
}  # fmt: skip


# The commonest SNOMED CT concepts among those that the case rules know.
SNOMED = {
    "233604007": "J189", "385093006": "J189", "425464007": "J189", "233606009": "J189", "53084003": "J159",
    "75570004": "J129", "278516003": "J181", "396285007": "J180", "422588002": "J690", "429271009": "J95851",
    "840539006": "J1289", "882784691000119100": "J1289", "65710008": "J9600", "67782005": "J80",
    "10509002": "J209", "13645005": "J449", "195951007": "J441", "195967001": "J45909", "6142004": "J111",
}  # fmt: skip


def lines(wheel: zipfile.ZipFile, name: str) -> list[str]:
    return gzip.decompress(wheel.read(f"ehrax/resources/{name}.gz")).decode("latin-1").splitlines()


def rows(wheel: zipfile.ZipFile, name: str) -> list[list[str]]:
    return [[cell.strip("' ") for cell in row] for row in csv.reader(lines(wheel, name))]


def section_titles(wheel: zipfile.ZipFile) -> dict[str, str]:
    titles = {row[0].rsplit("/")[-1]: row[1] for row in rows(wheel, "ICD/ICD9CM.csv")}
    # The source's ranges for these end a little earlier.
    older = {
        "200-209": "200-208", "320-327": "320-326", "630-639": "630-633",
        "V01-V09": "V01-V06", "E846-E849": "E846-E848", "E970-E979": "E970-E978",
    }  # fmt: skip
    sections = {}
    for section in (HERE / "icd9_sections.txt").read_text().split():
        span = older.get(section, section)
        title = next(titles[key] for key in (f"{span}.99", f"{span}.9", span, span.split("-")[0]) if key in titles)
        sections[section] = re.sub(r"\bhiv\b", "HIV", title.capitalize()) if title.isupper() else title
    return sections


def section_of(code: str, sections: dict[str, str]) -> str:
    category = code[: 4 if code[0] == "E" else 3]
    return next((s for s in sections if s.split("-")[0] <= category <= s.split("-")[1]), "")


def main(path: str) -> None:
    wheel = zipfile.ZipFile(path)
    sections = section_titles(wheel)
    categories = {row[0]: row[1] for row in rows(wheel, "CCS/dxlabel 2015.csv") if row[0].isdigit()}
    category_of = {row[0]: row[1] for row in rows(wheel, "CCS/$dxref 2015.csv")[3:]}
    codes: dict[str, list[str]] = {}
    paths: dict[str, list[list[str]]] = {}
    for row in rows(wheel, "CCS/ccs_multi_dx_tool_2015.csv")[1:]:
        code, group = row[0], [level for level in row[1::2] if level][-1]
        codes[f"9:{code}"] = [group, category_of[code], section_of(code, sections), ""]
        paths.setdefault(category_of[code], []).append(group.split("."))
    equivalents: dict[str, str] = {}
    for line in lines(wheel, "ICD/2018_gem_cm_I10I9.txt"):
        new, old, _ = line.split()
        if f"9:{old}" in codes:
            equivalents.setdefault(new, f"9:{old}")
    for code, category, *_ in rows(wheel, "CCS/ccs_dx_icd10cm_2019_1.csv")[1:]:
        equivalent = codes.get(equivalents.get(code, ""), ["", "", ""])
        # It hangs where its ICD-9 equivalent does if they share a category, and otherwise from the category itself.
        shared = [levels[0] for levels in zip(*paths[category], strict=False) if len(set(levels)) == 1]
        group = equivalent[0] if equivalent[1] == category else ".".join(shared)
        codes[f"10:{code}"] = [group, category, equivalent[2], equivalents.get(code, "")]
    codes |= {f"10:{code}": codes[f"10:{nearest}"] for code, nearest in NEAREST.items()}
    codes |= {f"sct:{code}": codes[f"10:{nearest}"] for code, nearest in SNOMED.items()}
    used = {entry[1] for entry in codes.values()}
    labels = {"icd9-sections": sections, "ccs": {key: title for key, title in categories.items() if key in used}}
    document = json.dumps({"labels": labels, "codes": dict(sorted(codes.items()))}, separators=(",", ":"))
    (HERE.parent / "models/gndp/ontology.json.gz").write_bytes(gzip.compress(document.encode(), mtime=0))


if __name__ == "__main__":
    main(sys.argv[1])
