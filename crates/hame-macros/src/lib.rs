//! The `#[hame::tool]` attribute.
//!
//! Internal to hame. Depend on the `hame` crate instead; this one changes without notice.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Attribute, Error, Expr, ExprLit, FnArg, ItemFn, Lit, LitInt, LitStr, Meta, Pat, PatType, Type};

/// Makes a function a tool, which is then added by its name: `Harness::new().tool(get_weather)`.
///
/// The doc comment is the description, and the parameters are the schema; they can have doc comments too. A parameter
/// of type `Context` or `State<T>` is filled in by hame, and the model does not see it. The function can be async, and
/// can return anything that serialises, an `Output`, or a `Result` of either. `NAME()` gives the `Tool`, and `NAME::call`
/// is the function as it was written.
///
/// Options: `risk = "read" | "write" | "irreversible"` (default `write`), `name = "…"` and `seconds = N`.
#[proc_macro_attribute]
pub fn tool(options: proc_macro::TokenStream, item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let mut parsed = Options::default();
    let parser = syn::meta::parser(|option| parsed.take(&option));
    syn::parse_macro_input!(options with parser);
    expand(parsed, syn::parse_macro_input!(item)).unwrap_or_else(Error::into_compile_error).into()
}

#[derive(Default)]
struct Options {
    name: Option<String>,
    /// Builder calls on the tool.
    settings: TokenStream,
}

impl Options {
    fn take(&mut self, option: &syn::meta::ParseNestedMeta<'_>) -> syn::Result<()> {
        if option.path.is_ident("name") {
            self.name = Some(option.value()?.parse::<LitStr>()?.value());
        } else if option.path.is_ident("seconds") {
            let seconds: u64 = option.value()?.parse::<LitInt>()?.base10_parse()?;
            self.settings.extend(quote!(.timeout(::std::time::Duration::from_secs(#seconds))));
        } else if option.path.is_ident("risk") {
            let risk: LitStr = option.value()?.parse()?;
            self.settings.extend(match risk.value().as_str() {
                "read" => quote!(.risk(::hame::Risk::Read)),
                "write" => quote!(.risk(::hame::Risk::Write)),
                "irreversible" => quote!(.risk(::hame::Risk::Irreversible)),
                _ => return Err(Error::new_spanned(risk, r#"a risk is "read", "write" or "irreversible""#)),
            });
        } else {
            return Err(option.error("the options of a tool are risk, name and seconds"));
        }
        Ok(())
    }
}

fn expand(options: Options, mut function: ItemFn) -> syn::Result<TokenStream> {
    let (ident, visibility) = (function.sig.ident.clone(), function.vis.clone());
    let description = doc_comment(&function.attrs);
    if description.is_empty() {
        return Err(Error::new_spanned(ident, "a tool needs a doc comment, which tells the model what it does"));
    }
    if !function.sig.generics.params.is_empty() {
        return Err(Error::new_spanned(&function.sig.generics, "a tool cannot be generic"));
    }
    let (mut fields, mut values) = (Vec::new(), Vec::new());
    for input in &mut function.sig.inputs {
        let FnArg::Typed(parameter) = input else {
            return Err(Error::new_spanned(input, "a tool cannot take self; share state through a State<T> parameter"));
        };
        values.push(value_for(parameter, &mut fields)?);
    }

    let names: Vec<_> = (0..values.len()).map(|place| format_ident!("value{place}")).collect();
    let call = match function.sig.asyncness {
        Some(_) => quote!(#ident::call(#(#names),*).await),
        None => quote!(::hame::__expansion::blocking(move || #ident::call(#(#names),*)).await?),
    };
    let (name, settings) = (options.name.unwrap_or_else(|| ident.unraw().to_string()), options.settings);
    function.sig.ident = syn::Ident::new("call", ident.span());
    Ok(quote! {
        // A type with braces shares its name with the function below, and takes none from variables.
        #[doc(hidden)]
        #[allow(non_camel_case_types, dead_code)]
        #visibility struct #ident {}

        impl #ident {
            #function
        }

        #[doc = #description]
        #[allow(unused_imports, unused_variables)]
        #visibility fn #ident() -> ::hame::Tool {
            use ::hame::__expansion::{ReturnsResult as _, ReturnsValue as _};

            #[derive(::hame::__expansion::serde::Deserialize, ::hame::__expansion::schemars::JsonSchema)]
            #[serde(crate = "::hame::__expansion::serde", deny_unknown_fields)]
            #[schemars(crate = "::hame::__expansion::schemars")]
            struct HameArguments { #(#fields),* }

            let hame_run = |hame_context: ::hame::Context, hame_arguments: HameArguments| async move {
                #(let #names = #values;)*
                let hame_returned = #call;
                (&hame_returned).returned().settle(hame_returned)
            };
            ::hame::Tool::new(#name, #description, hame_run) #settings
        }
    })
}

/// The expression that fills a parameter. One that the model fills is added to `fields`.
fn value_for(parameter: &mut PatType, fields: &mut Vec<TokenStream>) -> syn::Result<TokenStream> {
    let type_name = match &*parameter.ty {
        Type::Path(path) => path.path.segments.last().map(|last| (last.ident.to_string(), last.arguments.is_empty())),
        Type::Reference(_) => {
            let problem = "a tool takes its parameters by value: String for &str, Context for &Context";
            return Err(Error::new_spanned(&parameter.ty, problem));
        }
        _ => None,
    };
    match (type_name.as_ref().map(|(name, plain)| (name.as_str(), *plain)), &*parameter.pat) {
        (Some(("Context", true)), _) => Ok(quote!(hame_context.clone())),
        (Some(("State", false)), _) => Ok(quote!(::hame::__expansion::state(&hame_context)?)),
        (_, Pat::Ident(pattern)) => {
            // Doc comments and serde's attributes belong on the field; on a parameter they would not compile.
            let (attributes, name, kind) = (std::mem::take(&mut parameter.attrs), &pattern.ident, &parameter.ty);
            fields.push(quote!(#(#attributes)* #name: #kind));
            Ok(quote!(hame_arguments.#name))
        }
        (_, pattern) => Err(Error::new_spanned(pattern, "a parameter that the model fills needs a plain name")),
    }
}

fn doc_comment(attributes: &[Attribute]) -> String {
    let lines = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(doc) if doc.path.is_ident("doc") => match &doc.value {
            Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value()),
            _ => None,
        },
        _ => None,
    });
    let lines: Vec<String> = lines.map(|line| line.strip_prefix(' ').unwrap_or(&line).to_owned()).collect();
    lines.join("\n").trim().to_owned()
}

#[cfg(test)]
mod tests {
    use syn::parse::Parser;

    use super::*;

    fn expanded(options: &str, function: &str) -> syn::Result<TokenStream> {
        let mut parsed = Options::default();
        syn::meta::parser(|option| parsed.take(&option)).parse_str(options)?;
        expand(parsed, syn::parse_str(function)?)
    }

    #[test]
    fn each_mistake_is_a_compile_error_that_says_what_to_write() {
        let sound = "/** Adds. */ fn add(a: u32, context: Context) {}";
        assert!(expanded(r#"risk = "read", name = "sum", seconds = 5"#, sound).is_ok());
        let cases = [
            (r#"risk = "safe""#, sound, r#"a risk is "read", "write" or "irreversible""#),
            ("timeout = 5", sound, "the options of a tool are risk, name and seconds"),
            (r#"seconds = "5""#, sound, "expected integer literal"),
            ("", "fn add(a: u32) {}", "a tool needs a doc comment"),
            ("", "/** Adds. */ fn add<T>(a: T) {}", "a tool cannot be generic"),
            ("", "/** Adds. */ fn add(&self) {}", "share state through a State<T>"),
            ("", "/** Adds. */ fn add(a: &str) {}", "String for &str"),
            ("", "/** Adds. */ fn add((a, b): (u32, u32)) {}", "needs a plain name"),
        ];
        for (options, function, expected) in cases {
            let error = expanded(options, function).unwrap_err().to_string();
            assert!(error.contains(expected), "{options} {function}: {error}");
        }
    }
}
