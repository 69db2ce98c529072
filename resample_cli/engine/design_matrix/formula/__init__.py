"""From the text of an R formula to design matrices. No part of a formula is ever evaluated as Python.

`parser` builds the syntax tree, `validation` checks it, `expansion` lists its terms, `expressions` evaluates its
arithmetic, and `builder` combines those with the data.
"""
