// What nearly every test includes; see buildlib/precompiled.am.
#include "standard.h"

#include <gtest/gtest.h>
