"""DICOM: files become frames, frames become volumes, and results become derived series."""
