#include "mysql/sql/dialect.h"

#include <format>
#include <locale>

#include "base/strings.h"

namespace shunt::mysql {
namespace {

// Converts the UTF-8 string `name` to lower case. Like the server, it also folds non-ASCII letters.
std::wstring fold_case(std::string_view name) {
  static const std::locale utf8_locale("C.UTF-8");
  std::wstring characters(name.size(), L'\0');
  std::mbstate_t state{};
  const char* input_end = nullptr;
  wchar_t* output_end = nullptr;
  std::use_facet<std::codecvt<wchar_t, char, std::mbstate_t>>(utf8_locale)
      .in(state, name.begin(), name.end(), input_end, characters.data(),
          characters.data() + name.size(), output_end);
  characters.resize(output_end - characters.data());
  for (wchar_t& character : characters) character = std::tolower(character, utf8_locale);
  return characters.append(input_end, name.end());
}

}  // namespace

std::string quote_identifier(std::string_view name) {
  return "`" + replace_all(name, "`", "``") + "`";
}

std::string quote_literal(std::string_view bytes, std::string_view charset) {
  // The meaning of a backslash, and whether '' is NULL, depend on sql_mode, so such strings are
  // written as hexadecimal literals.
  auto is_safe_character = [](char character) {
    return character >= ' ' && character <= '~' && character != '\\' && character != '\'';
  };
  bool is_ascii_compatible =
      charset.starts_with("utf8") || is_in_word_list(charset, "ascii latin1 binary");
  if (is_ascii_compatible && !bytes.empty() && std::ranges::all_of(bytes, is_safe_character)) {
    return std::format("'{}'", bytes);
  }
  return std::format("_{} X'{}'", charset, to_hex(bytes));
}

bool is_same_identifier(std::string_view lhs, std::string_view rhs) {
  auto is_ascii = [](unsigned char character) { return character < 0x80; };
  if (std::ranges::all_of(lhs, is_ascii) && std::ranges::all_of(rhs, is_ascii)) {
    return lhs.size() == rhs.size() && to_lowercase(lhs) == to_lowercase(rhs);
  }
  return fold_case(lhs) == fold_case(rhs);
}

std::string TableName::to_sql() const {
  return (database.empty() ? "" : quote_identifier(database) + ".") + quote_identifier(table);
}

std::string TableName::to_string() const {
  return database.empty() ? table : database + "." + table;
}

bool TableName::equals_ignoring_case(const TableName& other) const {
  return is_same_identifier(database, other.database) && is_same_identifier(table, other.table);
}

}  // namespace shunt::mysql
