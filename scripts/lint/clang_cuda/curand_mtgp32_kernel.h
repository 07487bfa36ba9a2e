#pragma once

// Clang 19 includes this header, which only a full toolkit has, before every CUDA source.
