name: napari-scndb
display_name: SC-NDB
contributions:
  commands:
    - id: napari-scndb.panel
      title: Reconstruct accelerated MRI
      python_name: napari_scndb.gui.panel:Panel
    - id: napari-scndb.studies
      title: Create, read or export a blinded study
      python_name: napari_scndb.gui.study.studies:Studies
    - id: napari-scndb.unfinished
      title: Resume a review or a study
      python_name: napari_scndb.gui.study.unfinished_list:UnfinishedList
    - id: napari-scndb.read
      title: Open MRI raw data, NIfTI or DICOM
      python_name: napari_scndb.gui.plugin:get_reader
    - id: napari-scndb.write_file
      title: Save a reconstruction as NIfTI or fastMRI
      python_name: napari_scndb.gui.plugin:write_result
    - id: napari-scndb.write_series
      title: Save a reconstruction as a DICOM series
      python_name: napari_scndb.gui.plugin:write_result
    - id: napari-scndb.sample
      title: Open the sample brain
      python_name: napari_scndb.gui.plugin:sample_layers
    - id: napari-scndb.raw_sample
      title: Open the sample of raw data
      python_name: napari_scndb.gui.plugin:raw_sample_layers
  widgets:
    - command: napari-scndb.panel
      display_name: Reconstruct
    - command: napari-scndb.studies
      display_name: Studies
    - command: napari-scndb.unfinished
      display_name: Unfinished reviews and studies
  readers:
    - command: napari-scndb.read
      accepts_directories: true
      filename_patterns: [
        "*.h5", "*.hdf5", "*.dat", "*.mrd", "*.cfl", "*.mat", "*.npz",
        "*.nii", "*.nii.gz", "*.hdr", "*.img", "*.hdr.gz", "*.img.gz",
        "*.dcm", "*.ima", "*.dcm.gz", "*.zip", "*.tar", "*.tgz", "*.tar.gz",
        # DICOM files named by a UID, or with no extension. With a bare "*", napari would ask
        # which plugin to use for every TIFF file.
        "*.[0-9]", "*[0-9][0-9]", "*[!.][!.][!.][!.][!.][!.][!.]",
        "[!.]", "[!.][!.]", "[!.][!.][!.]", "[!.][!.][!.][!.]",
        "[!.][!.][!.][!.][!.]", "[!.][!.][!.][!.][!.][!.]",
      ]
  writers:
    - command: napari-scndb.write_file
      display_name: SC-NDB result
      layer_types: [image]
      filename_extensions: [".nii.gz", ".nii", ".h5"]
    - command: napari-scndb.write_series
      display_name: SC-NDB result as a DICOM folder
      layer_types: [image]
      filename_extensions: [".dcm"]
  sample_data:
    - command: napari-scndb.sample
      key: brain
      display_name: Brain, T1 (pyradiomics, Harvard Medical School)
    - command: napari-scndb.raw_sample
      key: raw_brain
      display_name: Brain, T1, raw data from 7 coils (Cruz and Kuestner, midas.lab)
