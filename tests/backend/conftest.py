from backend_fixtures import cli, copy, full, home, pipeline, small, standin  # noqa: F401
