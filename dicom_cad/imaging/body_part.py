"""Whether a header places its images outside the head."""

import re
from functools import lru_cache

from dicom_cad.imaging.attributes import Attributes

# Defined terms of PS3.16 annex L, and the words of some languages that descriptions come in.
_HEAD = re.compile(
    r"brain|(?<!femoral )(?<!femur )head(?! ?first)|skull|crani(?!ocerv)|craneo|cerebr|cerveau|cervello|enc.?.?(ph|f)al|hirn"
    r"|kopf|sch.?.?del|hersen|pituit|\b(crane|iacs?|iams?|sella|orbits?)\b"
)
_ELSEWHERE = re.compile(
    r"\b(neck|c spine|cervical|hws|hals|carotids?|[ctls]{0,3}spine|spinal|lumbar|lumbale?|thoracic|sacrum|coccyx|[bl]ws|rachis|plexus"
    r"|chest(abdomen|abdpelvis)?|thorax|breasts?|mamma|heart|cardiac|lungs?|abdomen(pelvis)?|abdominal|abd|liver|kidneys?|renal|adrenal|pancreas|mrcp"
    r"|spleen|bowel|pelvi[cs]|becken|prostat[ae]|prostaat|rectum|rectal|bladder|uterus|cervix|ovary|scrotum|testis|fetus|fetal"
    r"|extremity|shoulder|humerus|arm|forearm|elbow|wrist|hand|finger|thumb|hips?|femur|femoral|thigh|knee|knie"
    r"|leg|calf|ankle|foot|toe|tmj|larynx|thyroid)\b"
)


def other_body_part(values: Attributes) -> str | None:
    """The other part that the most specific text names. A text that also names the head leaves it to the pixels."""
    study = _parts(values.text("StudyDescription"))
    for text in (
        values.text("SeriesDescription"),
        values.text("BodyPartExamined"),
        values.item("AnatomicRegionSequence").text("CodeMeaning"),
        f"{values.text('ProtocolName')} / {values.text('StudyDescription')}",
    ):
        head, other = _parts(text)
        if head:
            return None
        if other:
            # Head and neck coils make scanners call a brain "NECK".
            mislabelled = text == values.text("BodyPartExamined") == "NECK" and study == (True, None)
            return None if mislabelled else other
    return None


@lru_cache(maxsize=256)
def _parts(text: str) -> tuple[bool, str | None]:
    words = re.sub(r"[^a-z]+", " ", text[:256].lower())
    other = _ELSEWHERE.search(words)
    return bool(_HEAD.search(words)), other and other[0]
