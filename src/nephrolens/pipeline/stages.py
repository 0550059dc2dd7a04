"""The stages from a slide to its table, and all that each depends on.

    open -> find, artefacts -> correct -> calibrate -> nuclei -> measure

`Outliner` goes as far as correct, and `Pipeline` does all. Given a `Store`, one is done again only when something
that it declares here has changed.
"""

from nephrolens.pipeline.nuclei import NUCLEI_FILES
from nephrolens.pipeline.store import Stage

FOUND_FILE, TABLE_FILE, STRUCTURES_FILE = "found.parquet", "table.parquet", "structures.parquet"
TISSUE_FILE, ARTEFACTS_FILE, FINGERPRINTS_FILE = "tissue.parquet", "artefacts.parquet", "fingerprints.parquet"

OPEN = Stage("opened", inputs=("content", "mpp"))
TISSUE = Stage("tissue", inputs=("content", "spacing"), files=(TISSUE_FILE,))
FIND = Stage("found", inputs=("content", "spacing", "importer", "finder"), files=(FOUND_FILE,))
ARTEFACTS = Stage("artefacts", inputs=("content", "spacing", "artefact_finder"), files=(ARTEFACTS_FILE,))
CORRECT = Stage(
    "corrected",
    after=(FIND, ARTEFACTS),
    inputs=("corrections", "finder_of_parts", "regions", "own_regions", "sections", "is_human"),
    settings=("region", "outline_scale"),
)
CALIBRATE = Stage(
    "calibration",
    inputs=("content", "spacing", "measured_spacing", "staining", "reference_colors"),
    settings=("white",),
)
NUCLEI = Stage("counted", inputs=("content", "spacing", "measured_spacing"), settings=("nuclei",), files=NUCLEI_FILES)
MEASURE = Stage(
    "table",
    after=(CORRECT, CALIBRATE, NUCLEI),
    inputs=("section", "nuclei", "own_nuclei"),
    settings=("features", "bin_width", "radiomics_params", "subcompartments"),
    files=(TABLE_FILE, STRUCTURES_FILE, FINGERPRINTS_FILE),
)
ROW = Stage("row", after=(NUCLEI,), settings=MEASURE.settings)  # with an object, its colours and any given nuclei
