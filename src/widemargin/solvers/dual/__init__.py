"""The dual of every kernel SVM, solved by SMO on blocks with matrix products in between."""
