"""The napari side: the only package that imports napari or Qt. Widgets gather inputs, call the library and show."""
