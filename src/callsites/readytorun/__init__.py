"""The tables of .NET's precompiled images, from bytes to facts. It knows no container."""
