"""The dual of every kernel SVM, solved by SMO on working sets or on a stored matrix."""
