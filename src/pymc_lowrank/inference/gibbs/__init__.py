"""The Gibbs step and its conditionals. Each part is stateless: it reads and writes a `State`."""
