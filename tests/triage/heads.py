"""Synthetic heads that several test files share."""

from functools import cache

from dicom_cad.simulator.head import Lesion, make_head


@cache
def healthy():
    return make_head()


@cache
def with_glioma():
    return make_head(lesion=Lesion("left"))
