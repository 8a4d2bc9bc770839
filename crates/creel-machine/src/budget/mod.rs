//! Who gets the machine's memory and CPU, and who gives way.
