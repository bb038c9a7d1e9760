shunt_add_library(DEPENDS router/analyzer)
