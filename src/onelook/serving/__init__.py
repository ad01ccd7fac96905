"""A detector behind HTTP: the API, its documentation, and a page to try it on."""
