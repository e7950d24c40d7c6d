"""Wire codecs and trace files: each turns one encoding into the gate's spans."""
