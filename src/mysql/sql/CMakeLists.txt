shunt_add_library(DEPENDS base)
