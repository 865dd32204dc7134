"""The truncated E-step, which evaluates only a few of the components at each row.

A fixed tree divides the space of the rows into small *cells* (`cells.py`). Each cell has a
*shortlist* of components (`shortlists.py`), and the E-step gives all others a responsibility of
zero at the cell's rows (`e_step.py`). Its score is then a lower bound of the log-likelihood.

The next shortlist keeps the components that held some of the cell's rows, so EM still raises that
bound (Neal and Hinton, 1998). It also tries a few others, which tightens the bound. Nothing is kept
for a row, so passes stream and recover as they always do.
"""
