# Debian 12's libraries. lab/packages lists the packages that provide them.
foreach(package CLI11 CURL nlohmann_json OpenSSL PkgConfig pugixml simdjson SQLite3 Threads
                tomlplusplus yaml-cpp zstd)
  find_package(${package} REQUIRED)
endforeach()
pkg_check_modules(deflate REQUIRED IMPORTED_TARGET libdeflate)
pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
pkg_check_modules(jsc REQUIRED IMPORTED_TARGET javascriptcoregtk-4.1)
pkg_check_modules(mariadb REQUIRED IMPORTED_TARGET libmariadb)
