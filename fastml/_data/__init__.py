"""The rows of a table as solvers see them: in blocks, wherever they lie, and with their weights.

- `blocks.py` defines `Blocks`, and implements it for arrays, sparse matrices and memory maps.
- `dask/` implements it for Dask collections, and `sources.py` chooses between the two.
- `weights.py` combines class weights with sample weights.
- `hold_out.py` draws stratified validation sets, and `column_names.py` names columns in messages.

A memory map is read in place if it is contiguous float32 or float64 in C order, or in Fortran order
for a solver that asks for `any_order`. Any other is converted again in every pass, in blocks of
2^21 values.

Beside a map, a fit keeps these bytes in memory for each row:

- 4 for `KMeans.labels_`, and 1 for a classifier's encoded labels, up to 255 classes.
- 12 while k-means or a mixture's k-means start runs, or more with many clusters, within a quarter
  of the memory limit. Rows for which there is no room are searched in full in every pass.
- 8 while a mixture's "random_from_data" start draws, and none for EM or regressions on tall data.
- A copy of weights that are not contiguous float64, and of a y that is not contiguous.
"""
