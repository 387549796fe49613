"""Languages whose compilers depart from the platform's conventions, one to a file."""
