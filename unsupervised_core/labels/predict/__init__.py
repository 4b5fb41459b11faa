"""Predict a label for every item: by label propagation, k-NN, softmax or ridge regression.

Start with `stage`, which the command and the nightly run share. It counts the labels, has
`task_type` decide between classes and quantities, and copies the training set to scratch. `models`
then chooses a model and writes its predictions, through the Dask graphs in `tasks` and the
arithmetic in `kernels`. With class names, softmax regression starts from their vectors
(`kernels.zero_shot`), and its probabilities spread beside the labels. With few labels and no names,
`self_training` corrects the propagation. `estimator` offers the k-NN vote in scikit-learn's
interface.
"""
