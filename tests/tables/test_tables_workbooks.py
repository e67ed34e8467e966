"""Excel and OpenDocument workbooks."""

import zipfile

import pandas as pd
import pytest
from table_support import X, Y, count_rows

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_several_data_sheets_need_the_sheet_option():
    with pd.ExcelWriter("t.xlsx") as writer:
        pd.DataFrame({"about": ["made up"]}).to_excel(writer, sheet_name="About", index=False)
        pd.DataFrame(X).to_excel(writer, sheet_name="Notes", index=False)
        pd.DataFrame(X).assign(y=Y).to_excel(writer, sheet_name="Data", index=False)
    with pytest.raises(ValueError, match="'Notes', 'Data': choose one with --sheet"):
        count_rows("t.xlsx")
    assert count_rows("t.xlsx", sheet="data") == count_rows("t.xlsx", sheet="3") == 60


def test_other_zip_archive_raises():
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("t.csv", "a,b")
    with pytest.raises(ValueError, match=r"ZIP archive of 't\.csv'"):
        count_rows("t.zip")
