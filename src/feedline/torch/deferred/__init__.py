"""The route for any dataset: its own code runs, on images whose pixels are made later.

While a loader fetches a batch, `Image.open` gives an image that notes crops, resizes and changes of
colour without doing them (`image`, `calls`). `to_tensor` gives a tensor that notes scaling and
stacking (`tensor`). When the fetch ends, one kernel decodes what is needed of each file and writes
the batch (`render`). Any other use of an image or a tensor makes its pixels first, and it is a
plain object from then on.
"""
