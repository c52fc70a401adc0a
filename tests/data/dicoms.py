"""Small DICOM files for tests."""

import pydicom
from pydicom import uid


def dicom(pixels, kind="MONOCHROME2", bits=12, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = uid.CTImageStorage
    file.set_pixel_data(pixels, kind, bits)
    file.update(tags)
    return file


def saved(file, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def item(**tags):
    (found := pydicom.Dataset()).update(tags)
    return found
