"""A scanner's single readouts: Siemens twix and ISMRMRD."""
