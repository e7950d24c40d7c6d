"""The review page over a queue, and the export of what it shows. See docs/review.md."""
