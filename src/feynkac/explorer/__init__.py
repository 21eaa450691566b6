"""A page with sliders on which to look at a model, built on Bokeh."""
