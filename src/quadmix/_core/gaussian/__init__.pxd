# This layer has the linear algebra with which Gaussian rows are integrated in closed form.
