"""The inputs of ``../shared/cases``, each of which release 0.2.0 or 0.3.0 misread or refused."""

import runpy
import sys

import pytest

CASES = """
    kspace_coils_last kspace_uncentred kspace_recon_matrix_larger kspace_wrong_centre_in_header
    kspace_target_other_scale kspace_real_imag_axis kspace_bart_cfl kspace_short_echo
    kspace_row_mask kspace_mask_per_slice kspace_empty_middle_slice
    dicom_zip dicom_no_series_uid dicom_derived_image_in_series dicom_decimal_comma
    dicom_jpeg_12_bit dicom_mosaic_without_csa
    export_study_uid_leading_zero export_keeps_clinical_tags
    nifti_nan_background nifti_slices_on_first_axis
    napari_file_without_extension napari_layers_ignore_origin
    batch_keeps_old_patient
    pulseq_unlabelled_echoes kspace_alternating_sign twix_gain_switched_lines mrd_averages_drift
    mrd_multiband mrd_interleaved_frames mrd_noisy_coil mrd_oversampling_not_in_header
    bare_radial_spokes mrd_stream_called_damaged mrd_reference_averaged_in
    twix_vb_phase_oversampling mrd_philips_recon_matrix mrd_ge_partitions_as_slices
    mrd_siemens_partial_fourier_centre
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def cases(shared):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(shared / "cases")
        patch.setattr(sys, "dont_write_bytecode", True)
        return runpy.run_path(str(shared / "cases/raw_cases.py"))  # it imports the others


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
@pytest.mark.parametrize("name", CASES)
def test_the_case_holds(cases, shared, tmp_path, name):
    holds, seen = cases[name](tmp_path, shared)
    assert holds, seen
