from builders import phantom, write_series

from napari_scndb.display.listing import plain_words


def test_a_commands_list_tells_patients_and_exams_apart_without_naming_them(scndb, tmp_path):
    for number, (code, date) in enumerate(
        [("A", "20240301"), ("A", "20240901"), ("B", "20240301")]
    ):
        tags = {
            "PatientID": f"MRN-{code}",
            "StudyDate": date,
            "SeriesInstanceUID": f"2.25.{number}",
        }
        write_series(tmp_path / str(number), phantom((2, 8, 8)), **tags)
    printed = scndb("info", tmp_path)[1]
    assert [line[5:].partition(":")[0] for line in printed.splitlines()] == [
        "Series 1 · patient 1 · exam 1",
        "Series 1 · patient 1 · exam 2",
        "Series 1 · patient 2",
    ]


def test_a_reader_gets_no_option_axis_or_guide():
    text = "the guide 'raw' needs lines on the first axis (--phase-axis last)"
    assert plain_words(text) == "the setting 'from raw data' needs lines in the vertical direction"
