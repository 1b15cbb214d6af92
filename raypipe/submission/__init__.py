"""Run a build through Ray's Jobs API: what is sent (`request`), and seeing it through (`follow`)."""
