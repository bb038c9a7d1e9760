shunt_add_library(DEPENDS cli/commands)
