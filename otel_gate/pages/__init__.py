"""What the review page and the report of `check` share: the frame, the style, and how figures are written."""
