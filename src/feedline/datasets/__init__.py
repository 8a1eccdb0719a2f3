"""Where each sample is: the layouts that `open` recognises, and views of them."""
