"""Each feature timed through the interfaces that users call. A module here is an area, with a `main()`."""
