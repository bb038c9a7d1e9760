shunt_add_library(DEPENDS base LIBRARIES CLI11::CLI11)
target_compile_definitions(shunt_cli_parser PRIVATE SHUNT_VERSION="${PROJECT_VERSION}")
