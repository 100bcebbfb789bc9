"""Files that are whole or absent: model folders, tables, journals and sorted images."""
