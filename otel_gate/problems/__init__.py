"""From findings to a short list of problems, and from a problem to a pattern that finds it for free.

scanning  rule_groups  matching     what needs no model: the rules' and labels' findings, and patterns' matches
grouping  drafting  personal        what a model writes: titles and patterns, which may name nobody
trust  listing                      how far a pattern is believed; the list, with its counts and states
detail  examples  text  news        one problem with its examples; problems as text; messages about new ones
"""
