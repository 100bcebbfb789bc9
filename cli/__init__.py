"""Typer commands and rich rendering. Commands import the library late, so that --help is quick."""
